package main

import (
	"encoding/json"
	"io"

	"github.com/spf13/cobra"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/results"
)

var formats = []string{"text", "json", "csv"}

// An output is --format and --report, which every benchmark has.
type output struct {
	format, reportPath string

	// encode is nil for text, which each benchmark lays out in its own way.
	encode func(row any) error
	report *results.Report
}

func (o *output) declare(command *cobra.Command) {
	declareFormat(command, &o.format)
	command.Flags().StringVar(&o.reportPath, "report", "", "also write a page with charts to `FILE.html`, or one chart to FILE.svg")
	_ = command.MarkFlagFilename("report", "html", "svg")
}

func declareFormat(command *cobra.Command, format *string) {
	command.Flags().StringVar(format, "format", "text", "text, csv, or json: one object on a line for each row")
	_ = command.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
}

// open checks both flags, before anything is measured.
func (o *output) open(out io.Writer) (err error) {
	o.encode, err = encoderFor(o.format, out)
	if err == nil && o.reportPath != "" {
		o.report, err = results.NewReport(o.reportPath)
	}
	return err
}

func encoderFor(format string, out io.Writer) (func(row any) error, error) {
	encoders := map[string]func(any) error{"json": json.NewEncoder(out).Encode, "csv": results.CSV(out)}
	return encoders[format], bench.OneOf("format", format, formats...)
}

// saveReport writes the rows of a run that has succeeded, if --report was given.
func saveReport[Row any](o *output, rows []Row) error {
	if o.report == nil {
		return nil
	}
	for _, row := range rows {
		o.report.Add(row)
	}
	return o.report.Save()
}
