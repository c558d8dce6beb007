-- Something that a new database does not have. No row if the database is empty.
SELECT pg_describe_object(classid, objid, 0) FROM pg_catalog.pg_depend
WHERE refclassid = 'pg_catalog.pg_namespace'::regclass AND refobjid = to_regnamespace('public')
  AND classid <> 'pg_catalog.pg_default_acl'::regclass
UNION ALL
SELECT format('schema %I', nspname) FROM pg_catalog.pg_namespace
WHERE nspname !~ '^(pg_|information_schema$|public$)'
UNION ALL
SELECT 'large object ' || oid FROM pg_catalog.pg_largeobject_metadata
LIMIT 1;
