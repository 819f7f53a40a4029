#!/bin/sh
# Creates the namespace and headway's search attributes. It is safe to run again.
set -eu

ready() {
  { temporal operator namespace describe --namespace default ||
    temporal operator namespace create --namespace default --retention 720h; } &&
    temporal operator search-attribute create --namespace default \
      --name HeadwayStatus --type Keyword --name HeadwayStopCode --type Keyword \
      --name HeadwayAgent --type Keyword --name HeadwayConversation --type Keyword
}

# A new namespace takes some seconds to reach all of the server.
for _ in $(seq 30); do
  ready && exit 0
  sleep 2
done
exit 1
