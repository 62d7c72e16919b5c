# Publishes the gateway to other machines, with the certificate in ./tls. See docs/compose.md.
services:
  gateway:
    ports: ["${SKYBUS_HTTPS_PORT:-443}:46590"]
    volumes:
      - {type: bind, source: ./tls, target: /etc/skybus/tls, read_only: true, bind: {create_host_path: false}}
    environment:
      SKYBUS_TLS_CERT_FILE: /etc/skybus/tls/tls.crt
      SKYBUS_TLS_KEY_FILE: /etc/skybus/tls/tls.key
