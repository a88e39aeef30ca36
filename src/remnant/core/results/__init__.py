"""The results that commands store, exactly as their JSON files hold them."""
