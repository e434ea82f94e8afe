"""Adding and correcting lesions with the mouse."""
