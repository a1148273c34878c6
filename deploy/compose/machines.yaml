# Add this file to compose.yaml to let runners on other machines reach NATS.
services:
  nats:
    ports: ["${HEXFLEET_BIND:?set it to an address of this machine that the others can reach}:${HEXFLEET_NATS_PORT:-4222}:4222"]
