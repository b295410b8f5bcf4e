from tss_ray.certificates.certifier import Certifier
from tss_ray.certificates.options import Options
from tss_ray.voting.loop import alone


def certify_with(classifier, smoothing, image, **options):
    return alone(classifier, Certifier(classifier, smoothing, Options(**options)).certify(image, 0))
