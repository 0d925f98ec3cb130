package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench/gflags"
)

const (
	topicKey  = "topic"
	helpWidth = 120
)

// endTopic puts the flags that have been declared since the last one under a heading, and returns their names.
func endTopic(flags *pflag.FlagSet, heading string) (names []string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Annotations[topicKey] == nil {
			_ = flags.SetAnnotation(flag.Name, topicKey, []string{heading}) // it exists
			names = append(names, flag.Name)
		}
	})
	return names
}

func showTopicsInHelp(command *cobra.Command) {
	cobra.AddTemplateFunc("flagsByTopic", flagsByTopic)
	const plain = "Flags:\n{{.LocalFlags.FlagUsages"
	command.SetUsageTemplate(strings.Replace(command.UsageTemplate(), plain, "{{flagsByTopic .LocalFlags", 1))
}

func flagsByTopic(flags *pflag.FlagSet) string {
	var headings []string
	topics := make(map[string]*pflag.FlagSet)
	flags.VisitAll(func(flag *pflag.Flag) {
		heading := cmp.Or(strings.Join(flag.Annotations[topicKey], ""), "Flags")
		if topics[heading] == nil {
			headings, topics[heading] = append(headings, heading), new(pflag.FlagSet)
		}
		topics[heading].AddFlag(flag)
	})
	var text strings.Builder
	for _, heading := range headings {
		fmt.Fprintf(&text, "%s:\n%s\n", heading, topics[heading].FlagUsagesWrapped(helpWidth))
	}
	return text.String()
}

var (
	singleDashed = regexp.MustCompile(`^-([a-z]{2})`)
	negated      = regexp.MustCompile(`^--no[^=]+$`) // no flag that takes a value begins so
)

// respellBench lets bench and its subcommands take gflags' spellings. It must come before cobra, which would take
// the value in "-layout scatter" for a subcommand.
func respellBench(root *cobra.Command, args []string) ([]string, error) {
	if len(args) == 0 || args[0] != "bench" {
		return args, nil
	}
	var doubled []string
	for _, word := range args {
		word = singleDashed.ReplaceAllString(word, "--$1")
		if negated.MatchString(word) {
			word += "=" // or cobra would take the next flag for its value, and that one's value for a subcommand
		}
		doubled = append(doubled, word)
	}
	command, rest, err := root.Find(doubled)
	if err != nil {
		return nil, err
	}
	path, own := strings.Fields(command.CommandPath())[1:], args[1:]
	if len(path) > 1 { // it is the first word that Find has left out
		at := 0
		for at < len(rest) && rest[at] == doubled[1+at] {
			at++
		}
		own = slices.Concat(own[:at], own[at+1:])
	}
	command.InitDefaultHelpFlag()
	// A word in front of all flags is left to cobra, which takes it for a misspelt subcommand.
	keepsOperands := command.ValidateArgs([]string{"a", "b"}) == nil || len(own) > 0 && !strings.HasPrefix(own[0], "-")
	flags, excused, err := gflags.Respell(command.Flags(), own, keepsOperands)
	for _, name := range excused {
		fmt.Fprintf(root.ErrOrStderr(), "--%s has no effect: it is unknown, and --undefok excuses it\n", printable(name))
	}
	return append(path, flags...), err
}
