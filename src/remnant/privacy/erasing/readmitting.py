"""`remnant.readmit`: someone who was erased has agreed to training again."""

from datetime import date

from remnant.privacy.erasing.ledger import opened
from remnant.privacy.erasing.requests import chosen
from remnant.settings.base import command
from remnant.settings.privacy import ReadmitSettings


@command(ReadmitSettings)
def readmit(settings: ReadmitSettings) -> list[int]:
    """Lets later runs of `erase` keep the new records of these people, and returns the numbers of their requests.

    The records that were removed for them stay out, and so does whatever is filed under an id that they no longer have.
    """
    with opened(settings.folder) as folder:
        entries = chosen(folder, settings.subjects, lambda entry: entry.readmitted)
        for entry in entries:
            entry.readmitted = entry.readmitted or date.today()
            # Until a table shows which id she has now, it may be any of them.
            entry.ids_in_use = sorted(hashed for hashed, mark in entry.marks.items() if mark.kind == "id")
        folder.save()
    return [entry.number for entry in entries]
