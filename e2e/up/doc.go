// Package up tests `gpuyard up`, and the commands that look at what it runs.
package up
