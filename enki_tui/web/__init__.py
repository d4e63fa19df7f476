"""The app in a browser: a guarded server that starts one process of the app for each tab."""
