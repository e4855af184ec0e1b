"""The log, work queues, blobs, settings and subprocesses that every service runs on."""
