// Prints the adapter that Zigbee2MQTT's library finds when it is given no port, and the ports that
// serialport lists.
const { discoverAdapter } = require(
  "/zigbee/node_modules/zigbee-herdsman/dist/adapter/adapterDiscovery.js",
);
const { setLogger } = require("/zigbee/node_modules/zigbee-herdsman/dist/utils/logger.js");
const { SerialPort } = require("/zigbee/node_modules/serialport");

async function main() {
  setLogger({ debug() {}, info() {}, warning() {}, error() {} });
  const adapter = await discoverAdapter().catch((error) => error.message);
  console.log(JSON.stringify({ adapter, ports: await SerialPort.list() }));
}

main();
