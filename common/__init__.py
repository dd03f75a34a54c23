"""What every layer needs: errors, seeds, progress, the cache and the hardware."""
