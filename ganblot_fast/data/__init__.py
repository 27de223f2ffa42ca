"""Reading images and masks, finding bands, and preparing a corpus. Nothing here imports torch."""
