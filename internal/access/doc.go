// Package access says who may do what, and makes the secrets that prove who is who.
//
// The roles are one table. It is rendered as nats-server's configuration, which the embedded server and the servers
// under compose or Kubernetes all read, so they cannot differ.
//
// NATS checks the subject that a client publishes on, but not the subject on which it asks to be answered. A client
// that shares an account with the streams can therefore make the server write to any subject in that account. So each
// role that is handed to other machines and people (producer, user, subscriber) has an account of its own, and imports
// only the requests that it may send. The answers to them stay in its own account.
package access
