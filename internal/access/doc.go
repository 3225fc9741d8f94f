// Package access says who may do what, and makes the secrets that prove who is who.
//
// The roles are one table. It is rendered as nats-server's configuration, which the embedded server
// and the servers under compose or Kubernetes all read, so they cannot differ.
//
// NATS checks the subject that a client publishes on, but not the subject that it asks to be answered
// on. A client that shares an account with the streams can therefore have the server write to any
// subject in it. So each role that is handed to other machines and people (producer, user, subscriber)
// has an account of its own and imports only its requests: whatever it is answered stays in that account.
package access
