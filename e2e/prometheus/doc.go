// Package prometheus tests the import of dcgm-exporter's history from the real Prometheus and VictoriaMetrics.
// The histories are simulated, in the form of the exporter's own series.
package prometheus
