IF installed < {version} THEN
{step}
INSERT INTO pgrelay.migration (version, name) VALUES ({version}, '{name}');
END IF;
