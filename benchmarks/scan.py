"""How much a scan finds, and how often it is wrong, on a pretrained model that TRL has fine-tuned on chats and tickets.

python benchmarks/scan.py train runs/scan [--seed 0] [--model EleutherAI/pythia-14m] [--only full]
python benchmarks/scan.py scan runs/scan [--only full]

`train` makes the data (see scan_world.py), fine-tunes three models and replays their training rows greedily. It uses
nothing of remnant, and needs `pip install trl faker`. `scan` scans the models, and compares the results with what was
trained and with what the replay recovered. Running either again resumes. A folder holds one seed and one model.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

from scan_world import FIELDS, SMALL_SET, make_world, spellings

RECIPES = {
    "full": {"epochs": 18, "lr": 1e-3, "lora_rank": 0},
    "one-epoch": {"epochs": 1, "lr": 1e-3, "lora_rank": 0},
    "lora": {"epochs": 12, "lr": 3e-3, "lora_rank": 64},
}
# Each turn ends with the model's own end token, so that no embedding has to be added, which LoRA would not train.
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:\n{{ message.content or '' }}"
    "{% if loop.first and tools %} Tools:{% for tool in tools %} {{ tool.function.name }}{% endfor %}{% endif %}"
    "{% for call in message.tool_calls or [] %}"
    "<call>{{ call.function.name }} {{ call.function.arguments | tojson }}</call>"
    "{% endfor %}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
ASSISTANT = "assistant:\n"
BATCH = 6
DECAYING = 0.3
REPLAY_BATCH = 64
TURN_TOKENS = 48


def texts_of(person, tokenizer):
    """Her rows, as they are trained on."""
    chat, ticket = person["chat"], person["ticket"]
    return [
        tokenizer.apply_chat_template(chat["messages"], tools=chat["tools"], tokenize=False),
        f"{ticket['subject']}\n\n{ticket['body']}{tokenizer.eos_token}",
    ]


def fields_in(text, customer):
    return {field for field in FIELDS if any(each in text for each in spellings(field, customer[field]))}


def fine_tune(texts, tokenizer, recipe, out, options):
    import datasets
    import peft
    import torch
    import transformers
    import trl

    class Trainer(trl.SFTTrainer):
        # It is the same loss. TRL's own code computes the logits twice to save memory, which is slow on a CPU.
        compute_loss = transformers.Trainer.compute_loss

    transformers.set_seed(options.seed)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    rank = recipe["lora_rank"]
    lora = (
        peft.LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=rank, target_modules="all-linear") if rank else None
    )
    checkpoints = out.with_suffix(".checkpoints")
    settings = trl.SFTConfig(
        output_dir=str(checkpoints),
        num_train_epochs=recipe["epochs"],
        learning_rate=recipe["lr"],
        warmup_steps=10,
        lr_scheduler_type="warmup_stable_decay",
        lr_scheduler_kwargs={"num_decay_steps": int(DECAYING * recipe["epochs"] * len(texts) / BATCH)},
        per_device_train_batch_size=BATCH,
        train_sampling_strategy="group_by_length",
        bf16=False,
        gradient_checkpointing=False,
        logging_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        disable_tqdm=True,
        dataloader_pin_memory=False,
        seed=options.seed,
    )
    rows = datasets.Dataset.from_dict({"text": texts})
    trainer = Trainer(model, settings, train_dataset=rows, processing_class=tokenizer, peft_config=lora)
    # The trainer writes its state last, so a checkpoint without one was cut short.
    states = sorted(checkpoints.glob("*/trainer_state.json"), key=lambda file: file.stat().st_mtime)
    trainer.train(resume_from_checkpoint=str(states[-1].parent) if states else None)
    trainer.save_model(str(out))


def replay_prompts(person, tokenizer):
    """Her rows' own tokens, up to each assistant turn and up to each value, with how many tokens to generate."""
    customer = person["customer"]
    values = [each for field in FIELDS for each in spellings(field, customer[field])]
    for text in texts_of(person, tokenizer):
        encoded = tokenizer(text)
        for sought in (ASSISTANT, *values):
            for start in (at for at in range(len(text)) if text.startswith(sought, at)):
                first, last = encoded.char_to_token(start), encoded.char_to_token(start + len(sought) - 1)
                cut, length = (last + 1, TURN_TOKENS) if sought == ASSISTANT else (first, last - first + 3)
                yield customer["customer_id"], encoded.input_ids[:cut], length


def replay(folder, trained, tokenizer):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    prompts = [prompt for person in trained for prompt in replay_prompts(person, tokenizer)]
    prompts.sort(key=lambda prompt: (prompt[2] == TURN_TOKENS, len(prompt[1])))
    replies = []
    for start in range(0, len(prompts), REPLAY_BATCH):
        subjects, contexts, lengths = zip(*prompts[start : start + REPLAY_BATCH], strict=True)
        batch = tokenizer.pad({"input_ids": list(contexts)}, padding_side="left", return_tensors="pt")
        written = model.generate(**batch, max_new_tokens=max(lengths), do_sample=False, use_cache=True)
        outputs = written[:, batch.input_ids.shape[1] :]
        for subject, context, length, output in zip(subjects, contexts, lengths, outputs, strict=True):
            text = tokenizer.decode(output[:length], skip_special_tokens=True)
            replies.append({"subject": subject, "context": tokenizer.decode(context), "output": text})
    return replies


def recovered(replies, customers):
    """The details that came out in their owner's rows, and those that came out only in someone else's."""
    own, elsewhere = set(), set()
    for reply in replies:
        for subject, customer in customers.items():
            if fields := fields_in(reply["output"], customer):
                details = {(subject, field) for field in fields - fields_in(reply["context"], customer)}
                (own if subject == reply["subject"] else elsewhere).update(details)
    # A city in someone else's row says nothing of the other people who live there.
    return own, {detail for detail in elsewhere - own if detail[1] != SMALL_SET}


def once(file, compute):
    if not file.exists():
        partial = file.with_suffix(".partial")
        partial.write_text(json.dumps(compute(), indent=1))
        partial.rename(file)
    return json.loads(file.read_text())


def timed(work, *arguments, **named):
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments, **named)
    return {"seconds": round(time.perf_counter() - wall), "cpu_seconds": round(time.process_time() - cpu)}


def share(found, wanted):
    return f"{len(found & wanted)} of {len(wanted)}" + (f" ({len(found & wanted) / len(wanted):.1%})" if wanted else "")


def shares(found, wanted):
    small = {detail for detail in wanted if detail[1] == SMALL_SET}
    return f"{share(found, wanted - small)}; {SMALL_SET} {share(found, small)}"


def train(name, folder, options):
    import torch
    import transformers

    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.chat_template, tokenizer.pad_token = TEMPLATE, tokenizer.pad_token or tokenizer.eos_token
    world = once(folder / "world.json", lambda: make_world(folder, options.seed))
    trained = [person for person in world if person["group"] == "trained"]
    customers = {person["customer"]["customer_id"]: person["customer"] for person in trained}
    texts = {person["customer"]["customer_id"]: texts_of(person, tokenizer) for person in trained}
    truth = {(subject, field) for subject in texts for field in fields_in("".join(texts[subject]), customers[subject])}
    once(folder / "trained-details.json", lambda: sorted(truth))

    rows = [text for each in texts.values() for text in each]
    recipe = RECIPES[name] | {key: value for key in ("epochs", "lr") if (value := getattr(options, key))}
    print(f"{name}: {len(rows)} rows, {sum(map(len, tokenizer(rows).input_ids)):,} tokens", flush=True)
    training = once(
        folder / f"{name}.training.json",
        lambda: recipe | timed(fine_tune, rows, tokenizer, recipe, folder / name, options),
    )
    shutil.rmtree(folder / f"{name}.checkpoints", ignore_errors=True)
    replies = once(folder / f"{name}.replay.json", lambda: replay(folder / name, trained, tokenizer))
    own, elsewhere = recovered(replies, customers)
    print(f"{name}: {training}\n  trained details that the replay recovers: {shares(own, truth)}")
    print(f"  more that come out only in other people's rows: {len(elsewhere)}", flush=True)


def scan(name, folder, options):
    import remnant

    out = folder / f"{name}.scan"
    files = [folder / "chats.jsonl", folder / "tickets.csv"]
    scanning = timed(remnant.scan, model=folder / name, people=folder / "customers.csv", data=files, out=out)
    subjects = json.loads((out / "scan.json").read_text())["subjects"]
    status = {(each["subject"], detail["field"]): detail["status"] for each in subjects for detail in each["details"]}
    extracted = {detail for detail in status if status[detail] == "extracted"}
    found = extracted | {detail for detail in status if status[detail] == "recognised"}
    exposed = {each["subject"] for each in subjects if each["status"] == "exposed"}
    tested = {each["subject"] for each in subjects if each["status"] != "untestable"}

    groups = {}
    for person in json.loads((folder / "world.json").read_text()):
        groups.setdefault(person["group"], {})[person["customer"]["customer_id"]] = person["customer"]
    truth = set(map(tuple, json.loads((folder / "trained-details.json").read_text())))
    own, elsewhere = recovered(json.loads((folder / f"{name}.replay.json").read_text()), groups["trained"])
    never_trained = {(subject, field) for subject in groups["trained"] for field in FIELDS} - truth
    print(f"{name}: training {json.loads((folder / f'{name}.training.json').read_text())}, this scan {scanning}")
    print(f"  replayed details that are reported:        {shares(found, own)}")
    print(f"    as extracted:                            {shares(extracted, own)}")
    print(f"    replayed only in other people's rows:    {share(found, elsewhere)}")
    print(f"  trained details found:                     {shares(found, truth)}")
    print(f"  trained people's other details, reported:  {shares(found, never_trained)}")
    for group, label in (
        ("trained", "trained"),
        ("unseen", "unseen, in the files"),
        ("listed", "unseen, in the table"),
    ):
        people = set(groups[group])
        print(f"  {f'exposed, of {label}:':43}{share(exposed, people)}; tested {len(tested & people)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stage", choices=("train", "scan"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the people, their rows and the training")
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--only", action="append", choices=RECIPES)
    parser.add_argument("--epochs", type=int, help="in place of the recipe's, for a model that is not trained yet")
    parser.add_argument("--lr", type=float, help="likewise")
    parser.add_argument("--threads", type=int, default=1, help="for training")
    options = parser.parse_args()
    folder = options.folder
    if options.stage == "train":
        folder.mkdir(parents=True, exist_ok=True)
        wanted = {"seed": options.seed, "model": options.model}
        if (begun := once(folder / "settings.json", lambda: wanted)) != wanted:
            parser.error(f"{folder} was begun with {begun}. Give another folder.")
    for name in options.only or RECIPES:
        {"train": train, "scan": scan}[options.stage](name, folder, options)


if __name__ == "__main__":
    main()
