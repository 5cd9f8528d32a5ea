#!/usr/bin/env node
// The package's command `kubectl-nodeplug`, which kubectl finds on the PATH.

import { runCommandLine } from "../cli/command_line.ts";
import { KUBECTL_PLUGIN } from "./application.ts";

void runCommandLine(KUBECTL_PLUGIN);
