"""AWS's built-in algorithms: the open one, for which trainshed supplies the program, and the closed ones."""

from trainshed.model.images.names import parse_image
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.record import Record


class Algorithm(Record, frozen=True, kw_only=True):
    """A program in `image-packages` that does what an image does when a job brings no code."""

    module: str
    imports: tuple[str, ...]  # The heavy ones, which a warm start keeps loaded.


# By the image's framework.
_ALGORITHMS = {"xgboost": Algorithm(module="_trainshed_xgboost", imports=("xgboost",))}

_WITH_SCIKIT_LEARN = "Run a script with scikit-learn's {} in the sagemaker-scikit-learn image."
_WITH_PYTORCH = "Run a script with {} in the pytorch-training image."
# The repositories of the algorithms whose source is not published, each with advice on what to use instead.
CLOSED_ALGORITHMS = {
    "blazingtext": _WITH_PYTORCH.format("fastText or gensim's Word2Vec"),
    "factorization-machines": _WITH_PYTORCH.format("torchfm's FactorizationMachineModel"),
    "forecasting-deepar": _WITH_PYTORCH.format("GluonTS's DeepAREstimator"),
    "image-classification": _WITH_PYTORCH.format("one of torchvision's ResNets"),
    "ipinsights": _WITH_PYTORCH.format("embeddings of the entities and the addresses"),
    "kmeans": _WITH_SCIKIT_LEARN.format("MiniBatchKMeans"),
    "knn": _WITH_SCIKIT_LEARN.format("KNeighborsClassifier or KNeighborsRegressor"),
    "lda": _WITH_SCIKIT_LEARN.format("LatentDirichletAllocation"),
    "linear-learner": _WITH_SCIKIT_LEARN.format("SGDClassifier or SGDRegressor"),
    "ntm": _WITH_SCIKIT_LEARN.format("LatentDirichletAllocation or NMF"),
    "object-detection": _WITH_PYTORCH.format("torchvision's SSD"),
    "object2vec": _WITH_PYTORCH.format("sentence-transformers or a two-tower model"),
    "pca": _WITH_SCIKIT_LEARN.format("PCA"),
    "randomcutforest": _WITH_SCIKIT_LEARN.format("IsolationForest"),
    "semantic-segmentation": _WITH_PYTORCH.format("torchvision's FCN or DeepLabV3"),
    "seq2seq": _WITH_PYTORCH.format("Sockeye or transformers"),
    # This is the old, closed XGBoost image. The open one is in the repository sagemaker-xgboost.
    "xgboost": (
        'Name a version of the open image in place of "1" or "latest", as in'
        ' image_uris.retrieve("xgboost", region, "1.7-1"), and leave out the hyperparameter silent.'
    ),
}


def brings_own_program(spec: JobSpec) -> bool:
    """Return whether the job has a script, a function or an entry point."""
    has_script = "sagemaker_program" in spec.hyperparameters or "SAGEMAKER_PROGRAM" in spec.variables
    return has_script or bool(spec.entrypoint or spec.options.function)


def built_in_algorithm(spec: JobSpec) -> Algorithm | None:
    """Return the algorithm that a training job runs, if it is one that trainshed supplies."""
    image = parse_image(spec.image)
    if brings_own_program(spec):
        return None
    if image.framework and image.version:
        return _ALGORITHMS.get(image.framework)
    return None
