"""What an erasure says before it starts: what it will remove, and what that will cost."""

from remnant.core import progress
from remnant.core.messages import as_ours, joined, say
from remnant.core.results.audit import Result
from remnant.privacy.erasing.ledger import Folder
from remnant.privacy.erasing.removal import Removal
from remnant.privacy.erasing.roster import Roster
from remnant.privacy.splitting.review import REVIEW
from remnant.reporting.statement import Making
from remnant.verdict.wording import counted

_TRAINING = {
    "supplied": "no training, since the new model is given",
    "command": "one training by your command",
    "remnant": "one training by remnant",
}


def say_what_goes(folder: Folder, roster: Roster, removal: Removal, *, anonymous: bool) -> None:
    sorting = removal.sorting
    progress.note(
        "To remove: {}. To keep: {}.",
        as_ours(counted(len(sorting.forget), "record")),
        as_ours(counted(sorting.retained, "record")),
    )
    for at, case in removal.cases.items():
        entry, is_new = case.entry, case.entry.number in roster.new
        subject = roster.person(at).subject
        who = say(
            "Request number {}{}", entry.number, ("" if anonymous or subject == entry.label else say(" ({})", subject))
        )
        places = joined(", ", (say("{} in {}", count, file) for file, count in case.removed.items()))
        if places:
            progress.note(
                "  {}: {}{}", who, places, ("" if anonymous else say("; with {}", ", ".join(case.fields) or "no value"))
            )
        elif is_new:
            progress.warn("{} is in none of the data. Check that you gave every training file.", who)
        if case.unseen and not is_new:
            progress.warn(
                "{} was erased before, and has come back in {}. They are kept out of training. Find out where they "
                "come from.",
                who,
                as_ours(counted(case.unseen, "new record")),
            )
        if at in roster.signed_up_again:
            progress.warn(
                "{} was erased before, and is in the table under a new id. Both are kept out. If she has agreed to "
                "training again, say so with `remnant readmit`.",
                who,
            )
    if removal.to_review:
        progress.warn(
            "{} lists {}. To overrule one, change its decision and run the same command again.",
            folder.data / REVIEW,
            as_ours(counted(removal.to_review, "doubtful record")),
        )


def say_what_it_costs(made_by: Making, forecast: Result | None) -> None:
    costs = forecast and forecast.forecast
    audit = f"an audit of {costs.work}" if costs else "no audit, since nobody has any rows"
    progress.note("Cost: {}, and {}.", as_ours(_TRAINING[made_by]), as_ours(audit))
    if costs and costs.memory:
        progress.note("{}", as_ours(str(costs.memory)))
    for reason in forecast.reasons[:1] if forecast and costs and not costs.can_support else ():
        progress.warn("the audit will not be able to confirm the erasure. {}", as_ours(reason.message))
