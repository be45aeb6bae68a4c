"""What the faces call: each operation joins ingest, products and publishing."""
