package report

// Version is that of resizelet's programs. The Makefile reads it here.
const Version = "0.1.0"
