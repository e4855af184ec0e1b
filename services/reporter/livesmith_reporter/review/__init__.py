"""What a reviewer reads: one document, shown as Markdown and on the web page."""
