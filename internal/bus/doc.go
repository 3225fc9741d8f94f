// Package bus is the one way to NATS: publishing, consuming, requests, buckets and leadership.
//
// Delivery is at least once. An event keeps its id through every retry, so the stream drops a repeat that comes within
// its duplicate window. A reader that must count exactly drops later repeats by their ids.
//
// Everything that runs until its context ends (Consume, Follow, Resume, Lead, Serve, Publisher.Run) keeps going when
// NATS is not up yet, restarts, or loses its streams. A full stream drops its oldest events, and never slows a
// publisher.
package bus
