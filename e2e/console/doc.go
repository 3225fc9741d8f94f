// Package console tests the web console in Chromium, and `gpuyard top` on a terminal.
//
// With GPUYARD_TEST_SCREENSHOTS set to a folder, the walk saves each page there in light, in dark and at a phone's width.
package console
