"""Why a build will fail or did, and what a torch really loads."""
