"""File formats: captions, subtitles, transcripts, XMP sidecars and embedding files."""
