apiVersion: 1
datasources:
  - name: PostgreSQL
    uid: postgres
    type: grafana-postgresql-datasource
    url: "postgres:5432"
    user: grafana
    jsonData: { database: cleanlane, sslmode: disable, postgresVersion: 1500 }
    secureJsonData: { password: $POSTGRES_PASSWORD }
