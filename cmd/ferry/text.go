package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench/gflags"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// These match a credential that a typing mistake has made part of a path, a
// command or a flag's value.
var (
	strayCredential = regexp.MustCompile(`[\w-]{64}@`)
	strayTicket     = regexp.MustCompile(`(` + wire.TicketPrefix + `/[^/]*:\d+/)[\w-]+`)
	// One credential in 64 starts with a hyphen, and so passes for a flag. No flag has so long a name.
	credentialAsFlag = regexp.MustCompile(`-[\w-]{47,}`)
)

// hideCredentialFlag is the commands' handler of errors in flags.
func hideCredentialFlag(_ *cobra.Command, err error) error {
	if errors.As(err, new(*pflag.NotExistError)) || errors.As(err, new(*pflag.InvalidSyntaxError)) {
		return errors.New(credentialAsFlag.ReplaceAllString(err.Error(), "CREDENTIAL"))
	}
	return err
}

func printError(out io.Writer, err error) { fmt.Fprintln(out, "Error:", safeToShow(oneLine(err))) }

// oneLine returns an error's text with semicolons where errors.Join has put line breaks. Any that are left come from
// names, and must be escaped.
func oneLine(err error) string {
	text := err.Error()
	causes := []error{errors.Unwrap(err)}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		causes = joined.Unwrap()
	}
	for _, cause := range causes {
		if cause != nil {
			own := oneLine(cause)
			text = strings.NewReplacer(cause.Error()+"\n", own+"; ", cause.Error(), own).Replace(text)
		}
	}
	return text
}

func safeToShow(text string) string {
	text = sasSignature.ReplaceAllString(text, "${1}SECRET")
	return printable(strayTicket.ReplaceAllString(strayCredential.ReplaceAllString(text, "CREDENTIAL@"), "${1}CREDENTIAL"))
}

// printable escapes whatever a terminal might obey, since peers and file names
// supply some of our text.
func printable(text string) string {
	var escaped strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		character := text[:size]
		if !strconv.IsGraphic(r) || (r == utf8.RuneError && size == 1) {
			character = strings.Trim(strconv.Quote(character), `"`)
		}
		escaped.WriteString(character)
		text = text[size:]
	}
	return escaped.String()
}

// printLines is for text that comes partly from files.
func printLines(out io.Writer, lines []string) error {
	for _, line := range lines {
		if _, err := fmt.Fprintln(out, printable(line)); err != nil {
			return err
		}
	}
	return nil
}

// isPlainWord reports whether a shell takes the text as it is.
var isPlainWord = regexp.MustCompile(`^[\w%+,./:=@-]+$`).MatchString

func shellWord(text string) string {
	if isPlainWord(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// sasSignature matches the secret part of an Azure SAS token.
var sasSignature = regexp.MustCompile(`([?&=]sig=)[^&\s"]+`)

var urlUser = regexp.MustCompile(`[^/=,@]*:[^/].*@`)

// typedCommand returns this process's command line and any more words, for a shell and without secrets.
func typedCommand(more ...string) string {
	words, secretFollows := []string{"ferry"}, false
	for _, word := range slices.Concat(os.Args[1:], more) {
		name, _, hasValue := strings.Cut(word, "=")
		switch isSecret := strings.HasPrefix(name, "-") && gflags.IsSecret(name); {
		case secretFollows:
			word, secretFollows = "SECRET", false
		case isSecret && hasValue:
			word = name + "=SECRET"
		default:
			word, secretFollows = safeToShow(urlUser.ReplaceAllString(word, "SECRET@")), isSecret
		}
		words = append(words, shellWord(word))
	}
	return strings.Join(words, " ")
}
