// Package console shows the fleet to people: as web pages ([Run]) and in a terminal ([Top]).
//
// What is true now comes from the stream, and history from the public SQL views. The pages go on with either one away,
// and say what is missing. The console changes nothing and keeps no state, so any number of replicas can run.
package console
