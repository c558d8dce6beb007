"""Tools built on the public client. The core never imports them."""
