// Package bus is the one way to NATS: publishing, consuming, requests, buckets and leadership.
//
// Delivery is at least once. An event keeps its id through every retry, so the stream drops a repeat inside its duplicate
// window, and a reader that must count exactly drops the rest by id.
//
// Everything that takes a context and runs until it ends (Consume, Follow, Lead, Serve, Publisher.Run) rides out a NATS
// that is not up yet, restarts, or loses its streams. A stream that is full drops its oldest events; it never slows a publisher.
package bus
