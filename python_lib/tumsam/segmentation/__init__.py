"""Strip, normalise, detect, prompt, refine and assemble."""
