apiVersion: 1
datasources:
  - name: gpuyard
    uid: gpuyard
    type: postgres
    url: postgres:5432
    user: gpuyard_reader
    isDefault: true
    jsonData:
      database: gpuyard
      sslmode: require
      postgresVersion: 1500
      maxOpenConns: 8
      timeInterval: 1m
    secureJsonData:
      password: $__file{/etc/gpuyard/reader-password}
