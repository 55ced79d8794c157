"""Advice for processing jobs, which have arguments and inputs where training jobs have hyperparameters and channels."""

# Pieces of the sentences in `FIXES`.
_AS_AN_INPUT = "put the files in S3 and pass them as an input"
_REQUIREMENTS = (
    "a requirements.txt at the top of source_dir. A FrameworkProcessor and `trainshed process --source-dir`"
    " install that file, and other processors do not"
)
_NO_VARIABLES = (
    "A processing job has no SM_ variables. Read an input from its folder under /opt/ml/processing."
)
_WHERE_FILES_ARE = (
    "A processing job sees only its inputs, each in its folder under /opt/ml/processing. Only the folders of its"
    " outputs exist at the start, so create any other before writing to it."
)

# By the name of a rule in `rules/data/`. For a processing job, `tailoring.py` puts this in place of the rule's fix.
FIXES = {
    "no-script": "Give `code` as a path inside source_dir, or check the paths in the processor's entrypoint.",
    "missing-module": f"Add its package to {_REQUIREMENTS}. If it is your own code, put it in source_dir.",
    "missing-extra": f"Add the package that the message names to {_REQUIREMENTS}.",
    "missing-nltk-data": "Call nltk.download for it first, or pass the data as an input and set NLTK_DATA.",
    "missing-file": _WHERE_FILES_ARE,
    "missing-input": _WHERE_FILES_ARE,
    "path-is-none": _NO_VARIABLES,
    "no-such-channel": _NO_VARIABLES,
    "unknown-argument": "Make the job's `arguments` match the script's options, or use parse_known_args().",
    "missing-argument": "Add it to the job's `arguments`, or give it a default.",
    "bad-argument-value": "Correct that value in the job's `arguments`. Each is passed as one word of text.",
    "path-as-hub-name": "Pass the model as an input, unpack it if it is an archive, and give that folder.",
    "address-as-path": "Pass the address as an input, and read the files from that input's folder.",
    "empty-input": "Check that the input's prefix holds files, and the folder layout that the loader expects.",
    "data-format": "Correct the value or file in the message. Check for a header row, and stray files in the input.",
    "bad-value": "Correct the value in the message. Check for a header row, the encoding, and stray files.",
    "download-failed": f"Check the address, or {_AS_AN_INPUT}.",
    "download-refused": f"Check the address, or {_AS_AN_INPUT}.",
    "server-error": f"Run the job again. To stop depending on that server, {_AS_AN_INPUT}.",
    "no-route": f"Turn network isolation off, or {_AS_AN_INPUT}.",
    "disk-space": "Raise volume_size_in_gb, or write less.",
    "failed-save": "Raise volume_size_in_gb, or write less.",
}
