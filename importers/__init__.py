"""Control-M, HWA composer and crontab files, turned into definitions."""
