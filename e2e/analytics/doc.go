// Package analytics tests imports, rollups, reports and the shipped dashboard and alert rules.
package analytics
