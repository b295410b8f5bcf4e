"""The steered certificate (docs/steered-certificate.md). The orbit, the stations' floors and the wagers prove."""
