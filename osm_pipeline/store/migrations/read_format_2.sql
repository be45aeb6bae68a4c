-- Lets a reader use a published copy of format 2, until the first writer replaces it.
SELECT 1;
