"""Access to the file system: directory listings, file formats, text, and files of hyperparameters."""
