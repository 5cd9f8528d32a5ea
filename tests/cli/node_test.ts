import { NODE_RUNTIME } from "../support/process.ts";
import { blackBox } from "./black_box.ts";

blackBox(NODE_RUNTIME);
