-- Anyone who can open Grafana can send queries through it. So its user may only read the tables that serve creates.
\getenv password POSTGRES_PASSWORD
CREATE ROLE grafana LOGIN PASSWORD :'password';
ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO grafana;
