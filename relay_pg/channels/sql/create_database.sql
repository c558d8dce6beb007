-- template0, so that nothing added to template1 collides with the dump.
CREATE DATABASE {} TEMPLATE template0;
