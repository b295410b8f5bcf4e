"""The pooled certificate (docs/pooled-certificate.md). Its cells and their evidence prove; the rest only steers."""
