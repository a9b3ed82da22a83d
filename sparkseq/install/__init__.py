"""`sparkseq install-horovod`."""
