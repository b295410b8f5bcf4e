from tss_ray.certificates.certifier import Certifier
from tss_ray.certificates.options import Options
from tss_ray.sampling.loop import run_alone
from tss_ray.sampling.model_voter import ModelVoter


def certify_with(classifier, smoother, image, **options):
    return run_alone(classifier, Certifier(classifier, smoother, Options(**options)).certify(image, 0))


def without_checks(monkeypatch):
    """A check repeats two inputs, and takes no vote."""
    monkeypatch.setattr(ModelVoter, "_claim_check", lambda *_, **__: False)
