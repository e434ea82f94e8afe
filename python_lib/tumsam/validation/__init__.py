"""From a cohort's contours, or the lung benchmark's data, to a folder of scores with its report."""
