// Package view lays out the answers of the services and of the reports, as tables and as notes to go under them.
package view
