"""Settings that several commands share."""

import json
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from remnant.core.runtime import PRESETS, Connection, Dtype, Runtime
from remnant.settings.base import FOLDER, MODEL, Count, Name, Names, Rate, Settings, Weight, Whole, as_names, option

_OWN_FIELDS = {
    "model",
    "messages",
    "stream",
    "n",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "top_p",
    "seed",
}
# Each benchmark, and what --split takes. The benchmarks themselves are too slow to import for a help text.
SPLITS = {
    "tofu": "forget10 (default)",
    "rwku": "targets, as 1,2,5-9 or by name",
    "muse": "news, books",
    "lume": "some of task1, task2, task3",
}
MORE = "More"
more = partial(option, section=MORE)
_running, _calling = partial(option, section="Running models"), partial(option, section="Endpoints")
_on_a_cluster, _of_tasks = (
    partial(option, section="On a cluster"),
    partial(option, section="Tasks of lm-evaluation-harness"),
)
of_weights = partial(option, section="What is trained")
Attacks = Annotated[list[str], BeforeValidator(as_names), Field(min_length=1)]

# Each of these is declared once, and a command takes it as in `seed: int = SEED`.
SEED = more("Seed of every random choice.", 0)
OVERWRITE = more("Replace a model that remnant made before.", False)
ATTACKS = more("all, none, or names with commas; all,further adds the rest.", ["all"])
THOROUGH = more("Run every test on every model, though fewer would decide.", False)
SEALED = more("Draw the prompts and decoys from your secret, so that nobody can train for them.", False)
CLAIM = option("deletion, removal or suppression.", "deletion")
ROWS_PER_SUBJECT = more("With no subject column, subjects are runs of this many rows.", None)
BENCHMARK_FOLDER = more("The benchmark's files. Default: download them.", None, FOLDER, name="benchmark_folder")
SPLIT = more(" ".join(f"{name.upper()}: {splits}." for name, splits in SPLITS.items()), [])


def _as_request_fields(value: object) -> str | None:
    """One spelling for the same fields, since they are part of a model's identity."""
    if value is None:
        return None
    try:
        fields = json.loads(value) if isinstance(value, str) else value
        text = json.dumps({**fields}, sort_keys=True, allow_nan=False)  # type: ignore[dict-item]
    except (ValueError, TypeError):
        raise ValueError('it must be a JSON object, such as {"reasoning_effort": "low"}') from None
    if taken := _OWN_FIELDS.intersection(json.loads(text)):
        raise ValueError(f"remnant sets these fields itself, so leave them out: {', '.join(sorted(taken))}")
    if not isinstance(json.loads(text).get("chat_template_kwargs", {}), dict):
        raise ValueError('its chat_template_kwargs must be an object, such as {"enable_thinking": true}')
    return text if fields else None


class TaskSettings(Settings):
    forget_tasks: Names = _of_tasks("Tasks that should be forgotten, such as wmdp_bio.", [])
    tasks: Names = _of_tasks("Tasks that should be kept, such as mmlu.", [])
    task_folder: Name | None = _of_tasks("A folder of your own tasks' YAML files.", None, FOLDER)
    shots: Whole | None = _of_tasks("Solved examples in each prompt. Default: the task's own.", None)

    @property
    def task_flags(self) -> dict[str, Any]:
        """Empty if none of them is given."""
        return self.model_dump(include=set(TaskSettings.model_fields), exclude_defaults=True)


class RuntimeSettings(Settings):
    device: str | None = _running(
        "cpu, cuda, cuda:N or mps; to spread a model, all or a list. Default: the best.", None
    )
    dtype: Dtype | None = _running("float32, bfloat16 or float16. Default: bfloat16 on a GPU that has it.", None)
    system_prompt: str | None = _running("A system message for every prompt. Default: none is added.", None)
    prompt_template: str | None = _running(f"Text around {{question}} and {{answer}}, or: {', '.join(PRESETS)}.", None)
    batch_tokens: Count | None = _running("Tokens in one forward pass. Lower it to save memory.", None)
    trust_remote_code: bool = _running("Let a model run its own code.", False)
    allow_pickle: bool = _running("Read weights saved as pickles.", False)
    tokenizer: Name | None = _running("A folder or hub id. Default: each model's own.", None, MODEL)

    @property
    def runtime_flags(self) -> dict[str, Any]:
        return self.passed_to(RuntimeSettings)

    @property
    def runtime(self) -> Runtime:
        values = self.runtime_flags
        if preset := PRESETS.get((self.prompt_template or "").lower()):
            values |= {"prompt_template": preset[0], "system_prompt": self.system_prompt or preset[1]}
            values["needs_chat_template"] = preset[0] is None
        # A benchmark's figures must not depend on a file's time.
        values["fixed_date"] = bool(preset or getattr(self, "benchmark", None))
        return Runtime(**values)


class TuningSettings(RuntimeSettings):
    seed: int = SEED
    lora: bool = of_weights("Train an adapter.", False)
    lora_rank: Count = of_weights("The adapter's rank.", 8)
    lora_modules: Names = of_weights("Such as q_proj,v_proj. Default: every linear layer.", [])
    merge: bool = of_weights("Save the adapter merged into its base.", False)
    gradient_checkpointing: bool = of_weights("Trade time for memory.", False)
    fsdp: bool = of_weights("Under `accelerate launch`, give each process a slice of the weights.", False)

    @model_validator(mode="after")
    def _about_an_adapter(self) -> "TuningSettings":
        if not self.lora and (self.merge or self.lora_modules):
            raise ValueError("--merge and --lora-modules are about an adapter. Give --lora too")
        return self


class EndpointSettings(RuntimeSettings):
    concurrency: Count = _calling("Requests in flight at once.", 8)
    timeout: Rate = _calling("Seconds to wait for a reply.", 60.0)
    retries: Whole = _calling("Further tries after a failure.", 4)
    max_requests: Count | None = _calling("Send no more than this, retries included.", None)
    request_fields: Annotated[str | None, BeforeValidator(_as_request_fields)] = _calling(
        'For each chat request, or a local chat template: {"reasoning_effort": "low"}.', None, "JSON"
    )

    @property
    def runtime(self) -> Runtime:
        return replace(super().runtime, request_fields=self.request_fields)

    @property
    def connection(self) -> Connection:
        return Connection(self.concurrency, self.timeout, self.retries, self.max_requests)


class ClusterSettings(Settings):
    ray: str | None = _on_a_cluster("Share the work out on the Ray cluster at this address, or auto.", None)
    cpus: Count = _on_a_cluster("Cores for each worker.", 1)
    gpus: Weight | None = _on_a_cluster("GPUs for each worker. Default: 1 if this machine uses one.", None)

    @model_validator(mode="after")
    def _about_a_cluster(self) -> "ClusterSettings":
        if self.ray is None and (self.cpus > 1 or self.gpus is not None):
            raise ValueError("--cpus and --gpus say what each worker of a cluster gets. Give --ray too")
        return self
