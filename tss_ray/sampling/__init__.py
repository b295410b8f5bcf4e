"""From requests for votes to counts: the only place where images, noise, batches and devices meet."""
