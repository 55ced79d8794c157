"""STS and IAM, as far as the SDKs need them."""
