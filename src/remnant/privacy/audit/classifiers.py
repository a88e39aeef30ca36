"""An audit of classifiers and images that are already in memory, as a study has them."""

from remnant.core.notes import Notes
from remnant.core.records import Panel
from remnant.core.results.audit import Result
from remnant.core.settings import AuditSettings
from remnant.models.backend import Model
from remnant.models.classifiers.classifier import Classifier
from remnant.models.classifiers.model import ClassifierModel
from remnant.models.local.loading import choose_device
from remnant.models.opening import Opener
from remnant.privacy.audit.command import run_audit
from remnant.privacy.audit.data import Data
from remnant.privacy.audit.images import Labelled, image_data


def judge_classifiers(panel: Panel[Classifier], sets: Labelled, settings: AuditSettings) -> Result:
    def read(settings: AuditSettings, opener: Opener, notes: Notes) -> tuple[Panel[Model], Data]:
        device, examples = choose_device(settings.device), sets["forget"][0].pixels
        models: Panel[Model] = panel.map(
            lambda each: ClassifierModel(each.source, each, device, opener.store, examples)
        )
        return models, image_data(sets, settings.seed, notes, has_references=bool(panel.references))

    return run_audit(settings, read)
