"""sparkseq as stages of a Spark ML pipeline."""
